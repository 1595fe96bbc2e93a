"""Lists, the brake, the holdout and the shadow. Each costs nothing until it is switched on."""
