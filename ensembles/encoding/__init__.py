"""From users' columns to numeric features and their bins."""
