"""The commands that read images and train nothing: inspect, predict, evaluate and export."""
