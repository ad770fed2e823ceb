from stage import PUBLIC_KEYS, REQUEST, RESPONSE, converted

from fheformer import commands

commands.evaluate(converted() / "server", REQUEST, keys=PUBLIC_KEYS, output=RESPONSE)
