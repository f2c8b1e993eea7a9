"""Two leaks through one helper, a third that has an edit, and growth that is too small to be seen in a graph."""

first, second, errors, rare = [], [], [], []


def make(size):
    return bytearray(size)


def fail():
    scratch = bytearray(600 << 10)
    raise ValueError(len(scratch))


def seldom():
    return bytearray(70 << 10)


for epoch in range(12):
    first.append(make(2 << 20))
    second.append(make(1 << 20))
    if epoch == 6:
        rare.append(seldom())
    try:
        fail()
    except ValueError as error:
        errors.append(error)
