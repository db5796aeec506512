"""Times each part of ferrule at a usual size and at ten times that."""
