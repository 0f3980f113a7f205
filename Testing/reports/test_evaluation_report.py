import base64
import io
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

import abdomenct
from abdomenct.core.evaluation.scoring import score_cases
from abdomenct.core.files import read_volume
from abdomenct.reports.slice_pictures import PREDICTED_COLOUR, REFERENCE_COLOUR
from support.evaluation_cohort import boxes, write_cases


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href", "srcset")]
        self.text += " " * (tag in ("td", "th", "small"))

    def handle_data(self, text):
        self.text += text


def test_the_report_shows_the_scores_and_names_as_text_and_loads_nothing(tmp_path):
    odd = "<script>x</script> & {{ 1 }}"
    files = write_cases(tmp_path, **{f"s{shift}": boxes(shift) for shift in range(7)})
    names = [odd, "b", "c", "d", "e", "f"]
    reference = dict.fromkeys(names, files / "s0.nii.gz")
    net = {name: files / f"s{6 - index}.nii.gz" for index, name in enumerate(names[:5])}
    table = {name: {"<iframe>": "<video>" if name in "bc" else ""} for name in names}
    methods = [abdomenct.Method(reference, "rater"), abdomenct.Method(net, "<object>$x_")]
    abdomenct.evaluate(reference, methods, tmp_path / "out", cases=table)

    page = Page(tmp_path / "out" / "report.html")
    assert page.tags.isdisjoint({"script", "iframe", "video", "object", "link"})
    assert [address[:15] for address in page.addresses] == ["data:image/svg+"]
    assert "url(" not in page.text and "@import" not in page.text
    assert "<object>$x_ 6 50.0 ± 28.3 55.0;" in page.text
    assert "<object>$x_ -50.0" in page.text
    assert "<video> 2 cases" in page.text and "55.0 ± 7.1" in page.text
    assert page.text.index(f"{odd} DSC 40.0") < page.text.index("b DSC 50.0") < page.text.index("c DSC 60.0")
    assert "d DSC 70.0" not in page.text
    assert "no usable prediction for 1 of 6 cases" in page.text and "f <object>$x_ missing prediction" in page.text


@pytest.mark.parametrize("orientation", ["LPS", "IRA"])
def test_the_worst_slice_is_drawn_with_the_patients_right_on_the_left(run, data, tmp_path, orientation):
    reference = read_volume(data / "cohort" / "labels" / "crlm_1006.nii.gz").reoriented("LPS")
    predicted_kji = reference.voxels_kji.copy()
    k = int((predicted_kji == 2).sum(axis=(1, 2)).argmax())
    predicted_kji[k, :, : predicted_kji.shape[2] // 2] = 0  # The right kidney is missed in one slice.
    write_cases(tmp_path / "ref", crlm_1006=reference.reoriented(orientation), unscanned=boxes())
    write_cases(tmp_path / "net", crlm_1006=reference.with_voxels(predicted_kji), unscanned=boxes(2))
    folders = [tmp_path / "ref", tmp_path / "net", "-o", tmp_path / "out"]
    status, _, warned = run("evaluate", *folders, "--organs", "kidney", "--scans", data / "cohort" / "images")

    page = Page(tmp_path / "out" / "report.html")
    assert status == 0 and "unscanned has no picture" in warned and "unscanned, no usable scan" in page.text
    assert f"crlm_1006, slice {k if orientation == 'LPS' else len(predicted_kji) - 1 - k} " in page.text
    picture = imread(io.BytesIO(base64.b64decode(page.addresses[1].partition(",")[2])), "jpeg") / 255
    reference_at, predicted_at = (
        np.nonzero(np.abs(picture - to_rgb(colour)).max(axis=2) < 0.25)[1] / picture.shape[1]
        for colour in (REFERENCE_COLOUR, PREDICTED_COLOUR)
    )
    assert reference_at.min() < 0.3 and predicted_at.min() > 0.5


def test_a_cases_warnings_reach_the_terminal_the_report_and_the_record(run, tmp_path, monkeypatch):
    def warning(*arguments):
        return replace(
            score_cases(*arguments), warnings=[("a", "It is odd."), ("b", "It is odd."), ("b", "It is big.")]
        )

    monkeypatch.setattr("abdomenct.core.evaluation.run.score_cases", warning)
    reference = write_cases(tmp_path / "ref", a=boxes(), b=boxes())
    status, _, warned = run("evaluate", reference, reference, "-o", tmp_path / "out")
    stored = [(tmp_path / "out" / name).read_text(encoding="utf-8") for name in ("report.html", "evaluation.json")]
    assert status == 0 and all("a, b: It is odd." in text and "b: It is big." in text for text in (warned, *stored))
