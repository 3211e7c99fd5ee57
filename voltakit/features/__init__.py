"""Running a backbone over many photos, through the feature cache."""
