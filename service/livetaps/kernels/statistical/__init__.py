"""Rules that keep running means and covariances of the regressor."""
