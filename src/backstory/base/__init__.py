"""What every other package stands on: errors, locations, settings, safe writes, redaction."""
