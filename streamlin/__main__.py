from streamlin.cli import run

# The processes of a local cluster import this module again.
if __name__ == "__main__":
    run()
