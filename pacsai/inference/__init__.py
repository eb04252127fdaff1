"""From a grey picture to a reading. Knows nothing of DICOM or torch."""
