"""What was counted minute by minute, in SQLite. No frame is stored."""
