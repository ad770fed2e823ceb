from stage import PAIRS, REQUEST, SECRET_KEY, converted

from fheformer import commands, read_texts

pairs = read_texts(PAIRS)
commands.encrypt(converted() / "client", pairs, key=SECRET_KEY, output=REQUEST, truncate=True)
