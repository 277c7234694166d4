"""Turns the order of the layers into visibility."""

# Layers that even some later ones must not use, so that they stay free of HDF5.
_HIDDEN_FROM = {"io": ["parallel"], "persistent": ["parallel"]}

def layers(packages, name = None):
    """Defines `PACKAGE_users` and `PACKAGE_friends` for each package.

    Users are everyone, hosts included, but the earlier layers. Friends are the
    users within this project, who may see the package's internal/.

    Args:
      packages: the layers, lowest first.
      name: unused.
    """
    for i, package in enumerate(packages):
        barred = ["-//%s/..." % p for p in packages[:i] + _HIDDEN_FROM.get(package, [])]
        native.package_group(name = package + "_users", packages = ["public"] + barred)
        native.package_group(name = package + "_friends", packages = ["//..."] + barred)
