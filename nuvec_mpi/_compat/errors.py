"""The error for compiled code that needs a real MPI."""


class ExtensionRefusedError(ImportError, NotImplementedError):
    """An extension needs a real MPI. Packages with a fallback catch it as an ImportError."""
