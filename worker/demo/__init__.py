"""The real worker on embedded servers, fed with simulated transactions or a history file."""
