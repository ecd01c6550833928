"""Duration uplift (CDUM) and bias-free ranking scores (AlignPxtr) from a video feed's logs."""

import os

# torch and LightGBM share their cores with a JVM. OpenMP threads that spin while they wait for
# each other then slow training down many times over. It is read once, when either first loads.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
