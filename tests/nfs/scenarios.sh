# Runs in the guest, and only records what happens. checks.py judges it on the host.
set -eu
source /cluster.sh

# With little memory, even a small set is written in many pieces.
merge=(merge /mnt --delete-inputs --finished --memory 4MiB --json)

merge_and_restore() {
    local step=$1 how=$2
    shift 2
    lay_out "$@"
    record "$step" "$how" "${merge[@]}"
    record "$step-restore" on_client 1 h5stitch restore /mnt
}

# with_full_export STEP COMMAND...: the export fills up after the command has found enough free space.
with_full_export() {
    pause "$@"
    cat /dev/zero >/export/filler 2>/dev/null || true
    resume
    finish
    rm /export/filler
}

# stall STEP COMMAND...: returns once the command waits for a server that has gone away in mid-write.
stall() {
    pause "$@"
    stop_server
    resume
    await_blocked
}

end_stall() {
    start_server
    finish
}

cp -r /share/sets /tmp
cd /tmp/sets
set_up_server
# NFS 3 comes last, since the locks that doctor leaves hanging there hold up the server for minutes.
for version in 4.2 3; do
    results=/share/results/$version
    mount_clients $version
    echo "$SECONDS s: NFS $version is mounted"

    lay_out stored-chunks
    with_full_export mpi-full mpi "${merge[@]}"
    lay_out classic
    with_full_export alone-full alone "${merge[@]}"
    record rerun alone "${merge[@]}"
    with_full_export restore-full alone restore /mnt --threads 1

    lay_out stored-chunks
    stall mpi-stall mpi "${merge[@]}"
    end_stall
    lay_out classic
    stall alone-stall alone "${merge[@]}"
    end_stall
    lay_out contiguous
    stall terminated alone "${merge[@]}"
    kill -TERM "$paused"
    end_stall

    # This mostly waits for locks, so it runs beside the merges.
    run=$(mktemp -d /export/doctor-XXXXXX)
    export run
    record doctor mpi doctor /mnt --size 2MiB --timeout 30 --json &
    doctor=$!
    merge_and_restore alone alone contiguous classic stored-chunks new-chunks
    wait $doctor
    # Three sets are too few for two ranks to take whole ones.
    merge_and_restore mpi mpi large-contiguous large-classic new-chunks

    [ $version = 3 ] && break
    rm -r /export/*
    unmount_clients
done
touch /share/results/finished
