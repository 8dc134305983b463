"""A4 pages on which text in any script is drawn, or else shown as an escape."""

import re
from pathlib import Path
from typing import Any, cast

from evalnest.formatting import escaped
from evalnest.model.errors import missing_extra

try:
    # These three ship no types. fpdf2 shapes text with uharfbuzz.
    import noto_cjk_sans_jp_regular  # type: ignore[import-untyped]
    import pymupdf_fonts  # type: ignore[import-untyped]
    import uharfbuzz  # type: ignore[import-untyped]  # noqa: F401
    from fpdf import FPDF
    from fpdf.fonts import TTFFont
except ImportError as error:
    raise missing_extra("a PDF report", "pdf") from error

SOFT = "#5c6575"
_FONT = "fira"
# FiraGO has Latin, Greek, Cyrillic, Arabic, Hebrew, Thai, Devanagari and Georgian. These fill its gaps.
_FALLBACKS = ("notos", "cjk", "symbol2", "math")
# Shaping is slow, and only scripts that join, stack or run right to left need it.
_NEEDS_SHAPING = re.compile("[\u0300-\u036f\u0590-\u1cff\ufb1d-\ufdff\ufe70-\ufeff]")


class Pages(FPDF):
    def __init__(self, folder: Path, running_title: str) -> None:
        """`folder` takes the font files, and must last until the output is made."""
        super().__init__(format="A4")
        self._folder, self._running_title = folder, running_title
        self._unloaded = list(_FALLBACKS)
        self._drawable = {ord("\n")} | (self._load(_FONT, "", "figo") & self._load(_FONT, "B", "figbo"))
        self.alias_nb_pages(None)  # type: ignore[arg-type]  # or "{nb}" in users' text becomes a number
        self.set_margins(18, 18)
        self.set_auto_page_break(True, 20)
        self.c_margin = 0

    def footer(self) -> None:
        shaping = self.text_shaping
        self.set_xy(18, -13)
        self.style(7.5, SOFT)
        self.cell(self.w - 50, text=self.drawable(self._running_title))
        self.cell(14, text=str(self.page_no()), align="R")
        self.text_shaping = shaping

    def style(self, size: float, colour: str, bold: bool = False) -> None:
        self.set_font(_FONT, "B" if bold else "", size)
        self.set_text_color(colour)

    def drawable(self, text: str) -> str:
        """Get ready to draw `text`. Characters that no font has come back as escapes."""
        text = text.replace("\r", "").replace("\t", "    ")
        while self._unloaded and not self._drawable.issuperset(map(ord, text)):
            name = self._unloaded.pop(0)
            self._drawable |= self._load(name, "", name)
            self.set_fallback_fonts(_FALLBACKS[: _FALLBACKS.index(name) + 1], exact_match=False)
        text = "".join(each if ord(each) in self._drawable else escaped(each) for each in text)
        self.set_text_shaping(bool(_NEEDS_SHAPING.search(text)))
        self._fix_font()
        return text

    def add_page(self, *args: Any, **options: Any) -> None:
        super().add_page(*args, **options)
        self._fix_font()

    def _fix_font(self) -> None:
        """After a line that starts in a fallback font, fpdf2 draws on in a stale font unless this is done."""
        if len(self._unloaded) < len(_FALLBACKS):
            self.text(0, 0, "")

    def _load(self, family: str, style: str, name: str) -> set[int]:
        path = Path(str(noto_cjk_sans_jp_regular.FONT_PATH))
        if name != "cjk":
            (path := self._folder / f"{name}.ttf").write_bytes(pymupdf_fonts.myfont(name))
        self.add_font(family, style, path)
        font = cast(TTFFont, self.fonts[family + style])
        if "TTFA" in font.ttfont:  # a hinting tool's notes, which fontTools would log a warning about
            del font.ttfont["TTFA"]
        return set(font.cmap)
