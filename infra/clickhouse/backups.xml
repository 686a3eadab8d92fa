<clickhouse>
    <!-- Where File('name') goes. It is on the data's own volume: copy each backup off the machine. -->
    <backups>
        <allowed_path>/var/lib/clickhouse/backups</allowed_path>
    </backups>
</clickhouse>
