"""The sizes past which input is refused, each well above what people really bring."""

MAX_PIXELS = 210_000_000  # the largest phone sensors give 200 megapixels
MAX_CLASSES = 10_000
MAX_COLUMNS = 5_000
MAX_CATEGORIES = 1_000
MAX_SPARSE_CELLS = 2_000_000  # rows × columns of a nearly empty sheet, each of which takes memory
MAX_ZIP_BYTES = 200_000_000_000
MAX_ZIP_FILES = 2_000_000
MAX_ZIP_GROWTH = 200  # times its own size; photos barely shrink, and tables about tenfold
