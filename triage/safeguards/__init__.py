"""Lists, the brake, the holdout and the shadow comparison."""
