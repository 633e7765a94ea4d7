"""A report as a reader sees it."""

import base64
import re
from html import unescape
from html.parser import HTMLParser
from xml.etree import ElementTree


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.titles = list(map(unescape, re.findall("<h2>([^<]*)", path.read_text(encoding="utf-8"))))
        images = [base64.b64decode(link.removeprefix("data:image/svg+xml;base64,")) for link in self.links]
        self.drawn = {text.strip() for image in images for text in ElementTree.fromstring(image).itertext()}

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href") and value[0] != "#"]

    def handle_data(self, data):
        self.texts.append(data)
