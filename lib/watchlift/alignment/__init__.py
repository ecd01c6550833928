"""AlignPxtr: predictions with duration and other biases taken out."""
