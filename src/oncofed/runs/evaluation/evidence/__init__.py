"""The forms in which sites tell of their test images, and the scores that each form gives."""
