import json

import pytest

from abdomenct import UsageError, load_scheme
from abdomenct.core.scheme import Organ
from abdomenct.core.terminology import organ_of_entry, terminology_entry


@pytest.mark.parametrize(
    ("name", "default", "flare22"),
    [
        ("Liver", 1, 1),
        ("kidney_left", 2, 13),
        ("RightKidney", 2, 2),
        ("kidney_cyst_right", 2, 2),
        ("Lt. kidney", 2, 13),
        ("left renal cyst", 2, 13),
        ("hepatic metastases", 1, 1),
        ("hepatic vein", None, None),
        ("kidney", 2, None),
        ("adrenal_gland_left", None, 8),
        ("liver_vessels", None, None),
        ("portal_vein_and_splenic_vein", None, None),
    ],
)
def test_names_find_their_organ(name, default, flare22):
    found = [load_scheme(scheme).find(name) for scheme in ("abdomenct1k", "flare22")]
    assert [organ and organ.value for organ in found] == [default, flare22]


def test_each_organ_is_found_again_by_its_terminology():
    for scheme in (load_scheme(), load_scheme("flare22")):
        assert tuple(organ_of_entry(terminology_entry(organ), scheme) for organ in scheme.organs) == scheme.organs


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"value": 1}, "share a value"),
        ({"value": 255}, "1 to 254"),
        ({"name": "Liver"}, "share a value or a name"),
        ({"colour_rgb": [0.5, 0, 0]}, "colour"),
        ({"color": 1}, "color"),
        ({"nsd_tolerance_mm": "N/A"}, "not a number"),
        ({"name": "-"}, "no usable name"),
        ({"name": None}, "'name' of entry 2 of 'organs' is missing"),
        ({"colour_rgb": None}, "'colour_rgb' of entry 2 of 'organs' is missing"),
        ({"colour_rgb": "#ff0000"}, "'colour_rgb' of entry 2 of 'organs' is not a list"),
        ({"colour_rgb": [1, 2]}, "is not a list of 3"),
        ({"synonyms": [1]}, "entry 1 of 'synonyms' of entry 2 of 'organs' is not text"),
        ({"paired": "yes"}, "is not true or false"),
    ],
)
def test_a_faulty_scheme_is_refused_with_its_cause(tmp_path, change, cause):
    organs = [
        {"value": 1, "name": "liver", "colour_rgb": [1, 2, 3]},
        {"value": 7, "name": "aorta", "colour_rgb": [9, 9, 9]},
    ]
    path = tmp_path / "mine.json"
    path.write_text(json.dumps({"name": "mine", "organs": organs}), encoding="utf-8-sig")
    assert load_scheme(path).find("Aorta").value == 7

    path.write_text(json.dumps({"name": "mine", "organs": [organs[0], organs[1] | change]}))
    with pytest.raises(UsageError, match=cause):
        load_scheme(path)


def test_a_scheme_may_be_typed_loosely(tmp_path):
    organ = {"value": 1, "name": "aorta", "colour_rgb": [1.0, 2, 3], "snomed_code": 15825003, "side": None}
    (tmp_path / "mine.json").write_text(json.dumps({"name": "mine", "remark": "Ours", "organs": [organ]}))
    assert load_scheme(tmp_path / "mine.json").organs == (Organ(1, "aorta", (1, 2, 3), "15825003"),)
