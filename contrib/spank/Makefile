# Needs a C compiler and the headers of the Slurm that you run: libslurm-dev, slurm-smd-dev or slurm-devel.
#
#   make install
#   make install CPPFLAGS=-I/opt/slurm/include PLUGINDIR=/opt/slurm/lib/slurm
#
# Slurm loads only a plugin that was built for its own major release, so do it again when you upgrade Slurm.

PLUGINDIR ?= /usr/local/lib/slurm
CFLAGS ?= -O2 -Wall -Wextra

# Always built again: after an upgrade, Slurm's new headers can have older dates than the plugin.
.PHONY: spank_mig_resolve.so install clean

spank_mig_resolve.so: spank_mig_resolve.c
	$(CC) -std=gnu11 -shared -fPIC $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $<

install: spank_mig_resolve.so
	install -D -m 644 -t $(DESTDIR)$(PLUGINDIR) $<

clean:
	rm -f spank_mig_resolve.so
