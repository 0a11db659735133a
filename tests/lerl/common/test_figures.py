import pytest
from matplotlib.figure import Figure

from lerl.common.reporting.figures import FigureSpec, Plot, figure_style, png_bytes, save_figures


def test_a_letter_that_the_default_font_lacks_comes_from_another():
    def drawn(letter):
        with figure_style():
            figure = Figure(figsize=(0.5, 0.5))
            figure.text(0.2, 0.2, letter)
            return png_bytes(figure)

    # Matplotlib's STIX fonts have these two. Without them, both would be the same box.
    assert drawn("𝒜") != drawn("𝒞")


@pytest.mark.usefixtures("real_fonts")
def test_a_pdf_has_the_kind_of_font_that_publishers_take(tmp_path):
    def draw():
        figure = Figure(figsize=(0.5, 0.5))
        figure.text(0.2, 0.2, "a𝒜")
        return Plot(figure, [{"x": 1}])

    save_figures([FigureSpec("letters", "Letters", "", draw)], tmp_path)
    pdf = (tmp_path / "figures/letters.pdf").read_bytes()
    assert b"/CIDFontType2" in pdf
    assert b"/Type3" not in pdf
