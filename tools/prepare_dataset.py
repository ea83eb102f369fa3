"""The same as `stylegan3-icso prepare`."""

from stylegan3_icso.cli.main import prepare

if __name__ == "__main__":
    prepare()
