"""What rarekin raises and warns when the input, not the program, is at fault, and phrases for it."""


class RarekinError(ValueError):
    """A mistake in the data or the options. The message names it and says what to do.

    See Also
    --------
    RarekinWarning : For what doesn't stop the work.

    Examples
    --------
    >>> try:
    ...     RareClassifier(goal="recall=90").fit([[0], [1]], [0, 1])
    ... except RarekinError as error:
    ...     print(error)
    The goal 'recall=90' needs a number above 0 and at most 1, as in 'recall=0.9'.
    """


class RarekinWarning(UserWarning):
    """Something about the data that the user should know, though the work goes on.

    See Also
    --------
    RarekinError : For what stops the work.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=RarekinWarning):
    ...     model = RareClassifier(goal="precision=1").fit([[0], [0], [1], [1]], [0, 1, 0, 0])
    """
