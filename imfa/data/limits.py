"""What is refused as too large. Each is far above what labelling tools and cameras produce."""

MAX_PIXELS = 250_000_000  # of one image or video frame
MAX_OBJECTS = 10_000  # in one image
MAX_LABEL_BYTES = 8 << 30  # of one file of labels
