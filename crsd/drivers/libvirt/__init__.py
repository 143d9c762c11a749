"""The driver for libvirt with QEMU/KVM."""
