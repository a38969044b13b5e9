from models.workflows.report import Page, label, panels, unrelated_report

NAME = '<script>alert("x")</script> $\\frac{$ 温度'


def test_names_stay_text_everywhere(tmp_path):
    page = Page(NAME)
    for add in (page.heading, page.paragraph, page.warning, page.code):
        add(NAME)
    page.table([NAME], [[NAME], [1 / 3], [None]])
    figure, (plot,) = panels(1)
    plot.set_title(label(NAME, "K"))
    page.figure(figure, NAME)
    page.write(tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in text and text.count("&lt;script&gt;") == 10
    assert "<td>0.33333</td>" in text and 'src="data:image/png' in text


def test_only_our_own_report_counts_as_an_earlier_result(tmp_path):
    Page("ours").write(tmp_path / "ours.html")
    (tmp_path / "theirs.html").write_text("<!doctype html>")
    assert unrelated_report(tmp_path / "ours.html") is None
    assert unrelated_report(tmp_path / "theirs.html")
