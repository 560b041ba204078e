from xml.etree import ElementTree

from matplotlib.figure import Figure

from rarekin.reports.figures import inline_svg


@inline_svg
def titled(title):
    figure = Figure(figsize=(3, 2))
    figure.add_subplot().set_title(title)
    return figure


def test_a_label_shows_as_typed():
    title = "</svg><script>$x^$ 詐欺 &"
    svg = titled(title)
    assert svg.startswith("<svg")
    assert "<script" not in svg
    assert title in ElementTree.fromstring(svg).itertext()


def test_the_same_figure_gives_the_same_bytes():
    assert titled("a") == titled("a")
