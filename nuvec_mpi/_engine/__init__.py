"""Progress, deadlines, failure and diagnosis."""
