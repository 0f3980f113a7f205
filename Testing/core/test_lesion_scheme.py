"""A scheme says which labels are lesions, of which organ, and which hold the uncertain ones."""

import json

import numpy as np
import pytest

from abdomenct import UsageError, load_scheme
from abdomenct.core.scheme import LabelScheme
from abdomenct.core.volume import Volume
from abdomenct.jobs.step import scheme_identity

TUMOURS = load_scheme("abdomenct1k-tumours")


def written(tmp_path, *labels):
    organs = [{"value": value, "colour_rgb": [1, 2, 3]} | label for value, label in enumerate(labels, 1)]
    (tmp_path / "mine.json").write_text(json.dumps({"name": "mine", "organs": organs}))
    return load_scheme(tmp_path / "mine.json")


def test_the_shipped_scheme_keeps_the_four_organs_and_each_includes_its_tumours():
    TUMOURS.check_lesions()
    assert TUMOURS.organs[:4] == load_scheme().organs
    assert [TUMOURS.values_of(organ) for organ in TUMOURS.classes] == [
        *[(1, 5, 9), (2, 6, 10), (3, 7, 11), (4, 8, 12)],
        *[(5, 9), (6, 10), (7, 11), (8, 12)],
    ]
    labels = np.array([[[0, 1, 5, 9, 6, 255]]], np.uint8)
    assert TUMOURS.lesions_as_organs(labels).ravel().tolist() == [0, 1, 1, 1, 2, 255]
    assert TUMOURS.mask_of(TUMOURS.find("liver"), labels).ravel().tolist() == [0, 1, 1, 1, 0, 0]
    volumes_ml = TUMOURS.volumes_ml(Volume(labels, np.diag([10.0, 10, 10, 1])))
    assert [volumes_ml[name] for name in ("liver", "liver tumour", "uncertain liver tumour")] == pytest.approx(
        [3, 2, 1]
    )


@pytest.mark.parametrize(
    ("name", "with_tumours", "without"),
    [("liver_tumor", 5, 1), ("kidney_tumor_left", 6, 2), ("hepatic cyst", 1, 1), ("Uncertain liver tumor", 9, 1)],
)
def test_names_find_their_lesion_or_else_its_organ(name, with_tumours, without):
    assert (TUMOURS.find(name).value, load_scheme().find(name).value) == (with_tumours, without)


def test_a_scheme_without_lesions_is_stored_and_hashed_as_before():
    assert not {"lesion_of", "uncertain_of"} & {field for organ in load_scheme().to_json()["organs"] for field in organ}
    assert len(scheme_identity(load_scheme())) == 4
    assert LabelScheme.from_json(json.loads(json.dumps(TUMOURS.to_json()))) == TUMOURS


def test_a_step_on_an_organ_with_its_lesions_is_not_taken_for_one_on_the_organ_alone():
    alone, with_lesions = (LabelScheme("stage", scheme.organs[:1]) for scheme in (load_scheme(), TUMOURS))
    assert scheme_identity(alone) != scheme_identity(with_lesions)


def test_a_users_scheme_says_it_by_fields_or_by_names(tmp_path):
    by_fields = {"name": "Kidney"}, {"name": "stone", "lesion_of": "kidney"}, {"name": "maybe", "uncertain_of": "Stone"}
    by_names = {"name": "Kidney"}, {"name": "renal cyst"}, {"name": "renal cyst (uncertain)"}
    for labels in (by_fields, by_names):
        scheme = written(tmp_path, *labels)
        kidney, lesion, uncertain = scheme.organs
        assert (scheme.values_of(kidney), scheme.lesions) == ((1, 2, 3), (lesion,))
        assert (scheme.host_of(lesion.name), scheme.uncertain_label(lesion)) == (kidney, uncertain)


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ({"lesion_of": "lung"}, "'lesion_of' of other names no organ"),
        ({"lesion_of": "other"}, "'lesion_of' of other names no organ"),
        ({"lesion_of": "liver cyst"}, "'lesion_of' of other names no organ"),
        ({"uncertain_of": "liver"}, "'uncertain_of' of other names no lesion"),
        ({"uncertain_of": "liver cyst", "lesion_of": "spleen"}, "lesions of different organs"),
        ({"uncertain_of": "liver cyst"}, "both hold the uncertain liver cyst"),
    ],
)
def test_a_link_that_leads_nowhere_is_refused(tmp_path, label, cause):
    names = "liver", "spleen", "liver cyst", "uncertain liver cyst"
    with pytest.raises(UsageError, match=cause):
        written(tmp_path, *({"name": name} for name in names), {"name": "other"} | label)
