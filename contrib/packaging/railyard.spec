# `contrib/package --rpm` builds this. By hand:
# rpmbuild -bb --define 'slurm_version 24.11.5' --define 'slurm_source /path/to/configured/slurm'
%{!?slurm_version: %{error: define slurm_version, such as 24.11.5}}
%{!?slurm_source: %{error: define slurm_source, the configured sources of that Slurm}}
# The controller plugins bind lazily, so that clients without slurmctld's symbols can load them.
%undefine _hardened_build
# The build has no debugging information, and rpmbuild fails on an empty package for it.
%global debug_package %{nil}
%global slurm_release %(echo %{slurm_version} | cut -d. -f1,2)

Name:           railyard
Version:        0.3.0
Release:        1.slurm%{slurm_version}%{?dist}
Summary:        Rail-aware job placement for Slurm on GPU clusters
License:        GPL-2.0-or-later
Source0:        railyard-%{version}.tar.gz
BuildRequires:  cmake >= 3.22 gcc-c++ >= 11 make lowdown cli11-devel fmt-devel hwloc-devel
BuildRequires:  cctz-devel expat-devel libcsv-devel libyaml-devel jsoncpp-devel rapidjson-devel
BuildRequires:  rdma-core-devel systemd-devel libstdc++-static
Conflicts:      railyard-slurmctld < %{version}

%description
The railyard command and railyardd, which maps the fabric.

%package node
Summary:        Railyard's SPANK plugin and verbs probe
Requires:       railyard >= %{version}
Requires:       (slurm >= %{slurm_release} with slurm < %{slurm_release}.999)

%description node
The SPANK plugin and the probe, for compute and login nodes.

%package slurmctld
Summary:        Railyard's select and topology plugins
Requires:       railyard >= %{version}
Requires:       slurm-slurmctld = %{slurm_version}

%description slurmctld
The select and topology plugins for slurmctld %{slurm_version}.

%prep
%setup -q

%build
cmake -S . -B build -DCMAKE_INSTALL_PREFIX=%{_prefix} -DCMAKE_UNITY_BUILD=ON \
  -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 -DRAILYARD_TESTS=OFF '-DSLURM_SOURCE_DIR=%{slurm_source}'
cmake --build build %{?_smp_mflags}

%install
DESTDIR=%{buildroot} cmake --install build

%post
# Slurm stops on a PluginDir folder that does not exist; this file keeps it when the package goes.
: >%{_prefix}/lib/railyard/slurm/.keep
systemctl daemon-reload >/dev/null 2>&1 || :
# A new railyardd may write a map that the plugins in a running slurmctld cannot read.
if [ "$1" -gt 1 ]; then
  echo "railyard: on the controllers, restart slurmctld first and railyardd last."
fi

%preun
if [ "$1" = 0 ]; then systemctl disable --now railyardd.service >/dev/null 2>&1 || :; fi

%files
%{_bindir}/railyard
%{_bindir}/railyardd
%dir %{_prefix}/lib/railyard
%dir %{_prefix}/lib/railyard/slurm
%{_prefix}/lib/systemd/system/railyardd.service
%{_datadir}/bash-completion/completions/railyard
%{_datadir}/doc/railyard
%{_mandir}/man1/railyard.1*
%{_mandir}/man5/railyard.conf.5*
%{_mandir}/man8/railyardd.8*

%files node
%{_bindir}/railyard-probe
%{_prefix}/lib/railyard/spank_railyard.so
%{_mandir}/man1/railyard-probe.1*
%{_datadir}/doc/railyard-node

%files slurmctld
%{_prefix}/lib/railyard/slurm/*.so
