"""Which reader a file goes to, by the end of its name in lower case."""

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
    | {".heic", ".heif", ".avif", ".ppm", ".pgm", ".pbm"}
)
UNSUPPORTED_PHOTO_SUFFIXES = frozenset(
    {".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".rw2", ".jxl", ".jp2", ".psd", ".dcm"}
)
ARCHIVE_SUFFIXES = frozenset({".npz", ".mat"})
ZIP_SUFFIX = ".zip"
PARQUET_SUFFIXES = frozenset({".parquet", ".pq"})
WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm", ".xls", ".ods"})
_TEXT_SUFFIXES = frozenset({".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".arff", ".jsonl", ".ndjson"})
TABLE_SUFFIXES = PARQUET_SUFFIXES | WORKBOOK_SUFFIXES | _TEXT_SUFFIXES | {f"{text}.gz" for text in _TEXT_SUFFIXES}
DATA_SUFFIXES = (TABLE_SUFFIXES | ARCHIVE_SUFFIXES) - {".txt"}  # in a folder, where a .txt is a licence or a note


def suffix_of(path: str) -> str:
    """Like `Path(path).suffix.lower()`, but quick enough for a million files, and `.csv.gz` is one suffix."""
    suffix = path[path.rfind(".") :].lower()
    return suffix_of(path[:-3]) + suffix if suffix == ".gz" else suffix
