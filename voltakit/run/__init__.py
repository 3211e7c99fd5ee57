"""What a training leaves behind: its folder, and the plan of its rows."""
