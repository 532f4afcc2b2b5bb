# For Rocky Linux 9 and its kin. It uses none of their own macros, so that CI can build it on Debian.
%global pynvml_version 13.620.70
%global private /usr/lib/%{name}
# The hooks and the examples are shipped as they were tested.
%global __brp_mangle_shebangs %{nil}

Name:           slurm-mig-prolog
Version:        0.3.0
Release:        1%{?dist}
Summary:        Slurm TaskProlog that binds every task to its NVIDIA MIG slice
License:        Apache-2.0 AND BSD-3-Clause
# packaging/build-rpm makes the first and fetches the second.
Source0:        %{name}-%{version}.tar.gz
Source1:        nvidia_ml_py-%{pynvml_version}-py3-none-any.whl
BuildArch:      noarch

BuildRequires:  python3 >= 3.9
BuildRequires:  python3-pip
# Or the interpreters of the examples would be required too.
AutoReqProv:    no
Requires:       python3 >= 3.9
Requires:       python3-psutil >= 5.8
Requires:       python3-pyyaml >= 5.4
# From EPEL.
Requires:       python3-rich >= 10.12
Provides:       bundled(python3dist(nvidia-ml-py)) = %{pynvml_version}

%description
Slurm without NVML autodetection tells a job the number of its MIG slice, and
CUDA reads that number as a physical GPU. mig-task-prolog gives each task the
UUIDs of the devices that Slurm granted it, and mig-resolve explains, checks
and sets up the node. Installing the package enables nothing.

%prep
%setup -q

%build

%install
packaging/stage %{buildroot} --no-index --find-links %{_sourcedir}
install -Dm644 -t %{buildroot}/usr/share/zsh/site-functions packaging/completions/_mig-resolve
install -Dm644 -t %{buildroot}/usr/share/licenses/%{name} LICENSE
mv %{buildroot}/usr/share/doc/%{name}/LICENSE.pynvml %{buildroot}/usr/share/licenses/%{name}
# By hash, the bytecode stays valid where rpmbuild or an image builder resets the files' times.
/usr/bin/python3 -m compileall -q --invalidation-mode checked-hash -d %{private} %{buildroot}%{private}

%files
%license /usr/share/licenses/%{name}
%doc /usr/share/doc/%{name}
# Settings and layouts are the admin's own files, so that removing the package leaves them.
%dir /etc/mig-resolve
/usr/bin/mig-*
%{private}
/usr/lib/systemd/system/*
/usr/share/%{name}
/usr/share/bash-completion/completions/mig-resolve
/usr/share/man/man?/*
/usr/share/zsh/site-functions/_mig-resolve
