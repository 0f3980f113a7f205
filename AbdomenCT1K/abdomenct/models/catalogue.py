"""The published models that can be downloaded by name."""

from dataclasses import dataclass

DEFAULT_MODEL = "totalsegmentator"
STARTER = "starter"
NO_LOCATOR = "none"
_RELEASE_URL = "https://github.com/wasserth/TotalSegmentator/releases/download/v2.0.0-weights"


@dataclass(frozen=True)
class PublishedModel:
    name: str
    dataset: str  # The zip's name, and its top folder's.
    description: str
    size_mb: int
    sha256: str | None
    locator: str
    # TotalSegmentator turns every scan to RAS before nnU-Net sees it, whatever reader the plans name.
    orientation: str = "RAS"

    @property
    def url(self) -> str:
        return f"{_RELEASE_URL}/{self.dataset}.zip"


# The publisher states no checksums. These two are what independent projects record for their downloads.
CATALOGUE = {
    model.name: model
    for model in (
        PublishedModel(
            DEFAULT_MODEL,
            "Dataset291_TotalSegmentator_part1_organs_1559subj",
            "TotalSegmentator's organ model at 1.5 mm; the most accurate",
            size_mb=234,
            sha256=None,
            locator="totalsegmentator-6mm",
        ),
        PublishedModel(
            "totalsegmentator-fast",
            "Dataset297_TotalSegmentator_total_3mm_1559subj",
            "TotalSegmentator at 3 mm; for slow computers",
            size_mb=135,
            sha256="0baa2c8de2975600eb31801dd5c1825cd2b356f794498659cf3348714c073394",
            locator=STARTER,
        ),
        PublishedModel(
            "totalsegmentator-6mm",
            "Dataset298_TotalSegmentator_total_6mm_1559subj",
            "TotalSegmentator at 6 mm; only for locating the organs",
            size_mb=135,
            sha256="b1832acde46c0f76cc9aba599e49e986c21c94e522ade4d920602b227e9d6c63",
            locator=NO_LOCATOR,
        ),
    )
}
