from dataclasses import dataclass, field
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from watchlift.uplift import api

MARKUP = ["<script>alert(1)</script>", "_$x^{$&长视频</svg><img>"]


@dataclass
class Page(HTMLParser):
    """A report as a parser sees it: its elements, and its text inside and outside the charts."""

    tags: list = field(default_factory=list)
    links: list = field(default_factory=list)
    text: str = ""
    drawn: str = ""

    def __post_init__(self):
        super().__init__()

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name.endswith(("href", "src"))]

    def handle_data(self, data):
        if self.lasttag == "text":
            self.drawn += data
        elif self.lasttag != "style":
            self.text += data


@pytest.fixture(scope="session")
def read():
    def parsed(path):
        page = Page()
        page.feed(path.read_text(encoding="utf-8"))
        return page

    return parsed


@pytest.fixture(scope="session")
def marked_up():
    """Its arms, feature and categories have markup for names. Each arm suits one category."""
    rng, users = np.random.default_rng(0), 3000
    arm, kind = rng.choice(["control", *MARKUP], users), rng.choice(MARKUP, users)
    outcome = rng.normal(10, 1, users) + np.where(arm == kind, 2, -2) * (arm != "control")
    frame = pd.DataFrame({"arm": arm, "<u>kind</u>": kind, "y": outcome})
    return api.fit(frame, arm="arm", control="control", outcome="y", model="terms").artifact
