"""The stated limits. Each lies above real use and turns a runaway job into a quick refusal."""

MAX_COLUMNS = 100_000
MAX_CLASSES = 10_000
# A category with more levels than this is hashed.
MAX_LEVELS = 10_000
# How many words of one term keep their names.
MAX_WORDS = 100_000
# The same for all the terms together, where a method holds a matrix.
MAX_MATRIX_WORDS = 3072
# With many classes, the named words have about so many coefficients, and the hashed ones up to half as many.
MAX_WORD_COEFFICIENTS = 800_000
MAX_NGRAMS = 3
# The pairs that a product of two lists or texts makes in one batch.
MAX_CROSSED_ITEMS = 1 << 25
# Of `evaluate --by`: its segments, and their product with the classes.
MAX_SEGMENTS = 1000
MAX_SEGMENT_CLASSES = 10_000
HASH_BITS = 20  # the default
MAX_HASH_BITS = 26
MAX_LINE_BYTES = 16 << 20
MAX_SPARSE_INDEX = 1 << 26
# The side of a scatter matrix or Hessian: 512 MiB a copy.
MAX_MATRIX_SIDE = 8192
MAX_UNPACKED_BYTES = 16 << 30
MAX_MANIFEST_BYTES = 256 << 20
# Of --terms: its characters, its terms, the operations within each other, a product's factors, and knots or bins.
MAX_TERMS_TEXT = 200_000
MAX_TERMS = 5000
MAX_TERM_DEPTH = 50
MAX_FACTORS = 4
MAX_KNOTS = 1000
# The knots, bins and listed cells of all the written terms together.
MAX_TERM_FEATURES = 200_000
# The cells of all the products together, beyond which a method that holds a matrix hashes the largest.
MAX_MATRIX_CELLS = MAX_MATRIX_SIDE // 2
# The distinct values that are counted to find those with `min_rows`.
MAX_COUNTED_LEVELS = 1_000_000
# The cells of a two-level Hessian's matrices. Knots need the room more than levels, whose diagonal says much.
MAX_HEAD_CELLS, MAX_HEAD_CELLS_FOR_LEVELS = 1 << 23, 1 << 20
