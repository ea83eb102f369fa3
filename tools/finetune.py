"""The same as `stylegan3-icso finetune`."""

from stylegan3_icso.cli.main import finetune

if __name__ == "__main__":
    finetune()
