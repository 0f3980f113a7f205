import sys

if __name__ == "__main__":
    # Slicer runs this with any Python that the user names, so pip has not checked the version.
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"{sys.executable} is older than Python 3.11; choose a newer one.")

    if sys.argv[1:] == ["--resident"]:
        from abdomenct.cli.resident import serve

        sys.exit(serve())

    from abdomenct.cli.main import main

    sys.exit(main())
