"""The report's sections, one for each question that it answers."""
