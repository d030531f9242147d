"""What stands between a real site's replies and the wire: its policy, its journal, its masks."""
