"""The same as `stylegan3-icso evaluate`."""

from stylegan3_icso.cli.main import evaluate

if __name__ == "__main__":
    evaluate()
