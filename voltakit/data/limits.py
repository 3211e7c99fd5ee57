"""The sizes past which input is refused, each well above what people really bring."""

MAX_PIXELS = 210_000_000  # the largest phone sensors give 200 megapixels
MAX_CLASSES = 10_000
MAX_COLUMNS = 5_000
MAX_CATEGORIES = 1_000
