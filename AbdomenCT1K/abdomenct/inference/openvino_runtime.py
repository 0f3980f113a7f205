"""OpenVINO, with its usage statistics off. Import it from here."""

import sys

# Importing OpenVINO sends usage statistics. Where this package cannot be imported, it uses a stub that sends nothing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

__all__ = ["openvino"]
