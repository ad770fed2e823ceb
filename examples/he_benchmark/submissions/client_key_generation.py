from stage import PUBLIC_KEYS, SECRET_KEY, converted

from fheformer import Client

client = Client.from_pretrained(converted() / "client")
client.generate_keys().save(PUBLIC_KEYS)
client.save_secret_key(SECRET_KEY, force=True)  # the harness wants new keys for each run
