# KuaiRand-Pure (Gao et al., CIKM 2022, https://kuairand.com, CC BY-SA 4.0).
# Put its files in a folder `kuairand/` beside this one, then:
#   watchlift run --config examples/kuairand.yaml --date 2022-04-25 --until 2022-05-05
warehouse: warehouse
timezone: Asia/Shanghai
events:
  path: kuairand/log_standard_4_25_to_5_05_pure.csv.gz
  columns: {event_time: time_ms, watch_time: play_time_ms, duration: duration_ms}
  units: {event_time: ms, watch_time: ms, duration: ms}
  actions: {like: is_like, follow: is_follow}
users:    # optional, like `videos`
  path: kuairand/user_features_pure.csv.gz
  use: [user_active_degree, follow_user_num, fans_user_num, register_days]
  static: true
videos:
  path: kuairand/video_features_basic_pure.csv.gz
  use: [video_type, upload_type, tag, server_width, server_height]
  static: true
alignment:
  by: [duration]
  signals:
    watch_time: {weight: 1.0}
  behavior:
    context: [tab]    # known before the view starts
