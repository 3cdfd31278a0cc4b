"""Dense algebra that several estimators share."""
