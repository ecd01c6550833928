"""Duration uplift (CDUM) and bias-free ranking scores (AlignPxtr) from a video feed's logs."""
