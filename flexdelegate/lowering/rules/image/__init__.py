"""Rules for resizing, colours and detection."""
