<clickhouse>
    <timezone>UTC</timezone>
    <logger>
        <level>warning</level>
        <console>1</console>
    </logger>
    <!-- chDB's two threads leave merges waiting behind other tables' housekeeping. -->
    <background_schedule_pool_size>16</background_schedule_pool_size>
    <backups>
        <allowed_path>backups</allowed_path>
    </backups>
    <!-- Nothing here can undrop a table, so its disk space is given back at once. -->
    <database_atomic_delay_before_drop_table_sec>0</database_atomic_delay_before_drop_table_sec>
</clickhouse>
